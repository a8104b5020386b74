from agnostic_loader.basics.memo import Memo


def test_the_oldest_entries_go_once_128_mib_are_held():
    memo = Memo()
    for number in range(200):
        memo.keep(number, str(number), 2**20)
        memo.keep(number, "again", 2**20)
    assert [memo.get(number) for number in range(200)] == [None] * 73 + [*map(str, range(73, 200))]
    memo.keep("huge", "value", 2**28)
    assert memo.get("huge") is None
