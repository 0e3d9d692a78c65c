"""`samrm next` and `samrm release`: a word with this job's own wrapper.

Shell loops start this for every file, so it imports next to nothing and also runs as a bare script.
A request is the verb and the consumer's name; an answer is an exit code and paths. NUL separates them.
"""

import _socket
import os
import sys

END_OF_FILES, TROUBLE = 1, 2
USAGE = """usage: samrm next [--all] [--null] [--consumer NAME]
       samrm release [--failed] [--consumer NAME]

next finishes the file in hand and prints the path of another; it exits with 1 at the end.
release finishes the file in hand, or reports that it failed, and takes no other.

  --all            print every file of the unit, not just the first
  --null           end each path with NUL, not with a newline
  --consumer NAME  tell apart loops that run side by side in one job

  while file=$("$SAMRM" next); do ./process "$file" || "$SAMRM" release --failed; done
"""


def ask(verb: str, consumer: str) -> tuple[int, list[bytes]]:
    """Return the exit code, with the paths or the cause of the trouble."""
    name = os.environ.get("SAMRM_JOB_SOCKET")
    if not name:
        return TROUBLE, [b"this works only inside a job of sam-submit --dataset, without --each, --whole or --array"]
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect("\0" + name)
        connection.sendall(os.fsencode(f"{verb}\0{consumer}"))
        connection.shutdown(_socket.SHUT_WR)
        answer = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    except OSError:
        answer = b""
    finally:
        connection.close()
    if not answer:
        return TROUBLE, [b"the job's wrapper does not answer; it listens only on the job's first node"]
    code, *rest = answer.split(b"\0")
    return int(code), rest


def main() -> None:
    verb, *words = sys.argv[1:] or ["next", "--help"]
    consumer = ""
    if "--consumer" in words[:-1]:
        place = words.index("--consumer")
        _, consumer = words.pop(place), words.pop(place)
    if verb not in ("next", "release") or not set(words) <= ({"--all", "--null"} if verb == "next" else {"--failed"}):
        print(USAGE, end="", file=sys.stdout if "--help" in words else sys.stderr)
        sys.exit(0 if "--help" in words else TROUBLE)
    if verb == "next" and "--null" not in words:
        verb = "next-line"
    code, rest = ask("fail" if "--failed" in words else verb, consumer)
    if code == TROUBLE:
        sys.stderr.buffer.write(b"samrm: " + rest[0] + b"\n")
    else:
        end = b"\0" if "--null" in words else b"\n"
        sys.stdout.buffer.write(b"".join(path + end for path in (rest if "--all" in words else rest[:1])))
    sys.exit(code)


if __name__ == "__main__":
    main()
