"""A library that the function imports on its first call is known before that call."""

from privana.lifting.state.reachability import Reach


def test_a_library_that_is_not_loaded_yet_may_draw_its_own_noise():
    def release(count):
        import noise_library

        return noise_library.blur(count)

    assert Reach(release).may_be_unrepeatable
