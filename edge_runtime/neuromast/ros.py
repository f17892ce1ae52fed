"""The user's own ROS 2 installation, for `--ros` and `--port ros://`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from neuromast.errors import NeuromastError


@contextmanager
def starting_ros(option: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        cause = str(error).partition("\n")[0]
        raise NeuromastError(
            f"{option} needs your ROS 2 installation ({cause}); source its setup.bash, and "
            "install neuromast for the Python that ROS was built with"
        ) from None
    except RuntimeError as error:
        raise NeuromastError(f"{option}: ROS 2 did not start: {error}") from None


def create_node(name: str, remappings: Sequence[str] = ()) -> Any:
    import rclpy

    # With a context of our own, rclpy installs no signal handlers.
    context = rclpy.Context()
    context.init(["--ros-args", *(word for rule in remappings for word in ("-r", rule))])
    return rclpy.create_node(name, context=context, start_parameter_services=False)


def destroy_node(node: Any) -> None:
    node.destroy_node()
    node.context.try_shutdown()


def message_type(name: str) -> Any:
    package, _, kind = name.split("/")
    return getattr(import_module(f"{package}.msg"), kind)
