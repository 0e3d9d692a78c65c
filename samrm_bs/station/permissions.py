"""Who may read a POSIX source, and how a cached copy is opened to them and nobody else."""

import contextlib
import functools
import grp
import os
import pwd
import struct

READ, SEARCH = 4, 1
_ACL = "system.posix_acl_access"
_ACL_HEADER, _ACL_ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER, _NO_ID = 1, 2, 4, 8, 16, 32, 0xFFFFFFFF


def _acl(path: str) -> list[tuple[int, int, int]]:
    """Return (tag, permissions, id) for each entry; none if the mode says everything."""
    try:
        return list(_ACL_ENTRY.iter_unpack(os.getxattr(path, _ACL)[len(_ACL_HEADER) :]))
    except OSError:
        return []


class Reader:
    """One user, as the kernel would judge them. Remembers folders, so make a new one for each dataset."""

    def __init__(self, uid: int) -> None:
        self.uid = uid
        self.groups: set[int] = set()
        with contextlib.suppress(KeyError):
            user = pwd.getpwuid(uid)
            self.groups = set(os.getgrouplist(user.pw_name, user.pw_gid))
        self.folder_rights = functools.cache(self._folder_rights)

    def is_in_any(self, group_names: list[str]) -> bool:
        for name in group_names:
            with contextlib.suppress(KeyError):
                if grp.getgrnam(name).gr_gid in self.groups:
                    return True
        return False

    def _folder_rights(self, folder: str) -> tuple[bool, bool]:
        """Return whether this user can reach into the folder, and whether everyone can."""
        above = (True, True) if folder == "/" else self.folder_rights(os.path.dirname(folder))
        if not above[0]:
            return False, False
        mine, everyone = self.rights(folder, os.stat(folder), SEARCH)
        return mine, everyone and above[1]

    def rights(self, path: str, facts: os.stat_result, right: int) -> tuple[bool, bool]:
        """Return whether this user has the right, and whether everyone has."""
        group_bits, other_bits = facts.st_mode >> 3, facts.st_mode
        acl = _acl(path) or [(_OWNING_GROUP, group_bits, _NO_ID)]
        # With an ACL, the mode's group bits are the mask on every entry below.
        users = {uid: bits & group_bits for tag, bits, uid in acl if tag == _USER}
        groups = [
            (facts.st_gid if tag == _OWNING_GROUP else gid, bits & group_bits)
            for tag, bits, gid in acl
            if tag in (_OWNING_GROUP, _GROUP)
        ]
        everyone = all(bits & right for bits in (other_bits, *users.values(), *(bits for _, bits in groups)))
        if self.uid == 0:
            return True, everyone
        if self.uid == facts.st_uid:
            return bool(facts.st_mode >> 6 & right), everyone
        matching = [users[self.uid]] if self.uid in users else [b for gid, b in groups if gid in self.groups]
        return any(bits & right for bits in matching or [other_bits]), everyone


def make_private(path: str) -> None:
    """Leave a new copy readable by the station alone, whatever it inherited."""
    if _acl(path):
        os.removexattr(path, _ACL)
    os.chmod(path, 0o400)


def let_read(path: str, uid: int) -> None:
    users = {user for tag, _, user in _acl(path) if tag == _USER}
    if uid not in users:
        entries = [(_OWNER, READ, _NO_ID), *((_USER, READ, user) for user in sorted({uid, *users}))]
        entries += [(_OWNING_GROUP, 0, _NO_ID), (_MASK, READ, _NO_ID), (_OTHER, 0, _NO_ID)]
        os.setxattr(path, _ACL, _ACL_HEADER + b"".join(_ACL_ENTRY.pack(*entry) for entry in entries))
