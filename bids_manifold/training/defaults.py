"""Some settings take their defaults from the preset, or from how many participants train the model."""

from bids_manifold.models.presets import PRESETS
from bids_manifold.settings import ModelSettings

_PAPERS_SEEDS = (1337, 1212, 9999, 42)
# People span fewer dimensions than there are people, and the later ones would come out differently every time.
_PEOPLE_PER_TRAIT = 4
_FEWEST_TRAITS, _MOST_TRAITS = 2, 32


def with_preset[SettingsType: ModelSettings](settings: SettingsType, participants: int = 0) -> SettingsType:
    """Return the settings with these defaults, where the user gave none."""
    preset = PRESETS[settings.preset]
    variants = settings.context_model or [preset.context_model]
    traits = min(max(participants // _PEOPLE_PER_TRAIT, _FEWEST_TRAITS), _MOST_TRAITS)
    defaults = {
        "frame_model": preset.frame_model,
        "context_model": variants,
        "context_size": [preset.context_size],
        "context_seeds": list(dict.fromkeys([settings.seed, *_PAPERS_SEEDS]))[: preset.context_seeds],
        "trait_size": [traits if "dsvae" in variants else 0],
    }
    return settings.with_defaults(defaults)
