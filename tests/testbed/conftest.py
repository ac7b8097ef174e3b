from tests.support.phones import phone, real_adbd, simulated  # noqa: F401
