"""HTTPS with a private authority, to a server that demands a client certificate."""

import asyncio

import pytest

from samrm_bs.stores.errors import StoreDown
from tests.servers.authority import Identity, new_authority
from tests.servers.tape_rest import TapeRest
from tests.system.stores import configure, content, eventually, urls_of, with_store

TRUSTING, KNOWN = 'authorities = "ca/ca.pem"\n', 'certificate = "me.pem"\n'


@pytest.fixture
def secured(lab):
    user = Identity("ada", new_authority(lab / "ca"))
    paths = lab.files(1, "vault")
    server = TapeRest(lab, authority=str(lab / "ca")).start()
    return server, user, paths[0], urls_of(server, paths)[0]


def test_a_certificate_and_then_its_proxies_are_used_as_the_file_is_renewed(lab, secured):
    server, user, path, url = secured
    (lab / "hashed").mkdir()
    (lab / "hashed/ca.pem").write_bytes((lab / "ca/ca.pem").read_bytes())
    lab.run("openssl", "rehash", "hashed")
    configure(lab, server, f'authorities = "hashed"\n{KNOWN}')

    async def work(store):
        for identity in (user, user.proxy("1")):
            identity.write(lab / "me.pem")
            assert await content(lab, store, url) == path.read_bytes()
        user.proxy("2", hours=-1).write(lab / "me.pem")
        fetch = asyncio.create_task(content(lab, store, url))
        await eventually(lambda: "me.pem expired at" in store.outage.cause)
        user.proxy("3").write(lab / "me.pem")
        assert await fetch == path.read_bytes()

    with_store(lab, work)
    assert set(lab.lines("clients")) == {"ada", "ada/1", "ada/3"}


def test_each_fault_of_tls_is_named(lab, secured):
    server, user, _, url = secured
    user.write(lab / "me.pem")
    Identity("eve", new_authority(lab / "other")).write(lab / "stranger.pem")
    (lab / "keyless.pem").write_bytes(user.certificate)
    faults = {
        TRUSTING: "a client certificate, and the store's section has no `certificate`",
        KNOWN: "its certificate is not trusted .* `authorities`",
        f'{KNOWN}authorities = "other/ca.pem"': "its certificate is not trusted .*other/ca.pem",
        f'{TRUSTING}certificate = "stranger.pem"': "may not accept the certificate in .*stranger.pem",
        f'{TRUSTING}certificate = "keyless.pem"': "cannot use the certificate and key in .*keyless.pem",
        f'{TRUSTING}certificate = "absent.pem"': "absent.pem: No such file",
    }
    for section, words in faults.items():
        configure(lab, server, section)
        with pytest.raises(StoreDown, match=words):
            with_store(lab, lambda store: store.inspect([url]))
    assert not lab.lines("clients")
