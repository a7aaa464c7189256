"""Puts proved variants on a hub. All that can be refused is refused before anything is sent."""

from .release import Release, assemble
from .upload import Upload

__all__ = ["Release", "Upload", "assemble"]
