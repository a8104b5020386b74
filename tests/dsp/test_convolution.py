import numpy as np
import pytest
import scipy.signal

from agnostic_loader.dsp.convolution import Response, reach


@pytest.mark.parametrize("taps", [1, 2047, 2048, 2049, 8192, 8193, 16000, 40_000])
@pytest.mark.parametrize("samples", [1, 3000, 200_000])
def test_any_stretch_equals_that_of_a_convolution_in_float64(samples, taps):
    rng = np.random.default_rng([samples, taps])
    signal, margin = rng.normal(size=samples).astype("f4"), int(reach(np.array(taps)))
    for peak in 0, taps // 3, taps - 1:
        response = (rng.normal(size=taps) / taps**0.5 / 9).astype("f4")
        response[peak] = -2
        expected = scipy.signal.fftconvolve(signal.astype("f8"), response.astype("f8"))[peak:]
        ends = np.sort(rng.integers(0, samples, (5, 2))) + np.array([0, 1])
        for start, stop in [(0, samples), *ends.tolist()]:
            origin, out = max(0, start - margin), np.full(stop - start, np.nan, "f4")
            Response.of(response).convolve(signal[origin : stop + margin], origin, start, out)
            np.testing.assert_allclose(out, expected[start:stop], rtol=0, atol=5e-6)
