"""Makes the digest of any value, by which a journal or a cache files what was worked out from it."""

import hashlib
import pickle
from collections.abc import Collection
from types import SimpleNamespace


def digest_of_value(value: object, ignoring: Collection[type] = ()) -> str:
    """Return a digest of all that a value holds, but for its parts of the `ignoring` types. Nothing is unpickled."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # by value: which equal objects are also identical varies from run to run
    pickler.dispatch_table = {kind: lambda _: (tuple, ()) for kind in ignoring}
    pickler.dump(value)
    return digest.hexdigest()[:32]
