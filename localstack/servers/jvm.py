"""Commands that run Java with the jars that `maven_jars` has installed."""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from .process import HOME

# For a quick start on few cores, at some cost in top speed.
JVM_FLAGS = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]


def java(jars: str, *arguments: object, classes: Path = Path()) -> list[str]:
    """The command that runs a class or a source file with what `maven_jars` has installed as `jars`."""
    return [str(HOME / "jdk/bin/java"), *JVM_FLAGS, "-cp", f"{HOME / jars}/*:{classes}", *map(str, arguments)]


def compiled_java(jars: str, sources: list[Path], *arguments: object) -> list[str]:
    """For a program of several files, which Java 17 cannot run from source. The first has `main`."""
    inputs = b"".join(file.read_bytes() for file in [HOME / jars / ".complete", *sources])
    classes = HOME / "classes" / hashlib.sha256(inputs).hexdigest()[:16]
    if not classes.exists():
        classes.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=classes.parent))
        try:
            compiler = java(jars, "com.sun.tools.javac.Main", "-proc:none", "-d", draft, *sources)
            subprocess.run(compiler, check=True)
            draft.rename(classes)
        except OSError:
            # Tests run in several processes, and another may have been quicker.
            if not classes.exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return java(jars, sources[0].stem, *arguments, classes=classes)
