"""Sequences as diffusers packs them, beside the policy that a person would make for each."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from diffusers.modular_pipelines.minimax_h3.before_denoise import MiniMaxH3Ref2VAPrepareLayoutStep

VIDEO, TEXT, AUDIO = range(3)


@dataclass(frozen=True)
class Part:
    """A reference or the target. `side` counts patches, and `audio` the latents of each channel."""

    frames: int = 0
    side: int = 2
    audio: int = 0

    @property
    def kind(self):
        return {0: "audio", 1: "image"}.get(self.frames, "video")

    @property
    def has_audio(self):
        return self.audio > 0

    @property
    def rows(self):
        return 2 * self.audio + self.frames * self.side**2

    @property
    def latents(self):
        return torch.ones(1, 24, self.frames, 2 * self.side, 2 * self.side)


@dataclass(frozen=True)
class Packed:
    text: int = 5
    references: tuple[Part, ...] = (Part(7),)
    target: Part = Part(7, 3, audio=4)

    def conditions(self):
        """As the encoders leave them."""
        return {
            "text_token_tags": (torch.arange(self.text) % 3 > 0).long(),  # Some are a picture's.
            "normalized_references": [
                SimpleNamespace(kind=part.kind, has_audio=part.has_audio)
                for part in self.references
            ],
            "condition_latents": [part.latents for part in self.references if part.frames],
            "audio_condition_latents": [
                torch.ones(2 * part.audio, 32) for part in self.references if part.audio
            ],
        }

    def layout(self):
        target = self.target.frames, 2 * self.target.side, 2 * self.target.side, self.target.audio
        found = MiniMaxH3Ref2VAPrepareLayoutStep.build_ref2va_packed_sequence(
            *self.conditions().values(), *target, (1, 2, 2), 2, AUDIO, VIDEO
        )
        names = "position_ids", "token_tags", "video_indices", "audio_indices", "text_indices"
        return dict(zip(names, found, strict=False))

    def inputs(self, device, timestep=0.3, batch=1):
        layout, generator = self.layout(), torch.Generator().manual_seed(0)

        def normal(rows, width):
            return torch.randn(batch, len(layout[rows]), width, generator=generator)

        inputs = layout | {
            "hidden_states": normal("video_indices", 96),
            "audio_hidden_states": normal("audio_indices", 32),
            "encoder_hidden_states": normal("text_indices", 16),
            "timestep": torch.tensor([timestep]),
            "timestep_indices": torch.zeros_like(layout["token_tags"]),
        }
        return {name: tensor.to(device) for name, tensor in inputs.items()}

    def clips(self):
        """The rows of each video and still, counted by hand. The last is the target."""
        stop, found = self.text, []
        for part in (*self.references, self.target):
            stop += part.rows
            if part.frames:
                found.append((range(stop - part.frames * part.side**2, stop), part))
        return found

    def policy(self, op, guide=0, **curve):
        *references, (target, generated) = self.clips()
        source, video = [clip for clip in references if clip[1].frames > 1][guide]
        return op.TemporalPolicy(
            *(source.start, source.stop, target.start, target.stop),
            *(video.side**2, generated.side**2, op.h3_frame_times(generated.frames)),
            source_frame_times=op.h3_frame_times(video.frames),
            **curve,
        )
