"""The method ``OneDesign``: its emulators, and the run that checks them."""
