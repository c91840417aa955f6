"""What llmviz raises, and warns of, when the cause lies outside its own code."""


class LlmvizError(Exception):
    """Base of every error that a user can cause. The message names the cause and the way out."""


class UnavailableError(LlmvizError):
    """Something needed is not here: a model that is not fetched, or a feature that it lacks."""


class LlmvizWarning(UserWarning):
    """The work went on, but the result may not be what was meant."""
