"""These modules choose the builds of torch that could serve a request, without using the network."""
