"""These modules compare the rows of the matrix with the published wheels and with real installs."""
