"""Puts proved variants on a hub. All that can be refused is refused before anything is sent."""
