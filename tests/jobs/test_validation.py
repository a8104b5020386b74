import pytest
from support import write_wav

import agnostic_loader as al

USES = {
    "the pool of 'other'": lambda speech, pool: speech.attach("other", pool),
    "the noises": lambda speech, pool: speech.map(al.OneOf(al.AddNoise(pool), al.Gain())),
}


@pytest.mark.parametrize("label", USES)
@pytest.mark.parametrize("lost", range(3))
def test_a_pools_bad_record_is_found_whether_it_is_drawn_or_not(tmp_path, label, lost):
    for number in range(3):
        write_wav(tmp_path / f"{number}.wav", 8000)
    pool = al.open(tmp_path)
    corpus = al.concat([USES[label](pool[:1], pool)])
    assert al.validate(corpus) == {}
    (tmp_path / f"{lost}.wav").unlink()
    with pytest.raises(al.DataError, match=f"Of {label}, 1 of 3 .* record '{lost}'"):
        al.validate(corpus)


def test_a_record_that_gets_no_partner_is_sound():
    speech = al.synthetic_corpus()[:20]
    pairs = speech.attach("other", speech, probability=0.5)
    assert not all(len(record["other_audio"]) for record in pairs)
    assert al.validate(pairs) == {}
