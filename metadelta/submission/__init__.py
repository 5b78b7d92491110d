"""MetaDelta behind the interfaces of the 2021 and 2022 challenges."""
