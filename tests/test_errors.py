from tinykiln.errors import a_few, did_you_mean


def test_a_long_list_is_cut_and_counted():
    assert a_few("abc", 3) == "a, b, c"
    assert a_few("abcde", 3) == "a, b, c and 2 more"


def test_only_a_close_name_is_suggested():
    assert did_you_mean(" Flsh", ["speed", "flash"]) == "Did you mean flash? "
    assert did_you_mean("x" * 10**6, ["speed", "flash"]) == ""
