"""The DCNv4 package's operator and layer, for every shape and device."""
