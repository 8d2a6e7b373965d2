"""What several test modules share: fake indexes, fake environments and the driver of the real command."""
