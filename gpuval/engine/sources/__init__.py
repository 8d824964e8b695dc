"""Where inputs come from: the generator, a case, a golden, a script or a bundle."""
