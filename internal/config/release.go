package config

// Release is the version that the library logs and the command prints.
const Release = "0.3.0"
