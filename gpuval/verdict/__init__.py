"""Turns the facts of a check into a verdict. Nothing here touches a device."""
