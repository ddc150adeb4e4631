"""Notice a log that the default encoder cannot read."""

import re
from collections.abc import Sequence

from afterword.core.progress import log
from afterword.settings.models import EncoderSettings

_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_LETTER, _LATIN = re.compile(r"[^\W\d_]"), re.compile(r"[A-Za-z\u00c0-\u024f]")
_SAMPLE, _SHARE = 1000, 0.1


def warn_of_language(settings: EncoderSettings, queries: Sequence[str]) -> None:
    """It embeds texts of other scripts much alike, which misleads the gate as it does retrieval."""
    sample = [query[:200] for query in queries[-_SAMPLE:]]
    foreign = sum(2 * len(_LATIN.findall(query)) < len(_LETTER.findall(query)) for query in sample)
    if settings.model == EncoderSettings().model and foreign > _SHARE * len(sample):
        log.warning(
            "%.0f%% of the queries are not in Latin script, and the default encoder reads only English, so neither "
            'retrieval nor the gate can be trusted on them. Under [encoder], set model = "%s" or the like.',
            100 * foreign / len(sample),
            _MULTILINGUAL,
        )
