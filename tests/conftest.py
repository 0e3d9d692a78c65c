from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.register_profile("long", deadline=None, database=None, max_examples=5000)
settings.load_profile("seeded")
