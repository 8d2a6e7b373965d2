"""These modules set up what a GPU needs beyond packages: variables, ZLUDA and the HIP SDK."""
