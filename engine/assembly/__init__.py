"""Turns a scene's description into the solver's model. Nothing here touches the device."""
