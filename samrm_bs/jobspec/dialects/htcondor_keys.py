"""The commands of a submit file. Any other key is a macro of the user's."""

import re

_COMMANDS = re.compile(
    r"""(MY\.|request_|require_|gpus_|transfer_|(dont_)?encrypt_|max_transfer_|stream_|periodic_|on_exit_|cron_
    |deferral_|allowed_|docker_|container_|vm_|xen_|arc_|azure_|aws_|s3_|gs_|ec2_|gce_|cloud_label_|batch_|noop_job
    |job_(ad|lease|machine|max)_|concurrency_limits|accounting_group|checkpoint_|starter_|dagman_|use_|kill_sig).*
    |.*_(oauth_permissions|oauth_resource|container_port).*
    |executable|shell|arguments|environment|getenv|input|output|error|log|log_xml|initialdir|remote_initialdir
    |universe|notification|notify_user|email_attributes|priority|nice_user|rank|requirements|hold|description
    |max_materialize|max_idle|cuda_version|erase_output_and_error_on_restart|output_destination|output_directory
    |should_transfer_files|when_to_transfer_output|skip_filechecks|skip_if_dataflow|public_input_files
    |preserve_relative_paths|max_retries|retry_until|retry_request_\w+|success_exit_code|keep_claim_idle|leave_in_queue
    |next_job_start_delay|delegate_job_gsi_credentials_lifetime|grid_resource|x509userproxy|scitokens_file
    |(hold|remove)_kill_sig|jar_files|java_vm_args|machine_count|copy_to_spool|coresize|image_size|stack_size
    |want_(graceful_removal|io_proxy|remote_io)|load_profile|match_list_length|manifest(_dir)?|max_job_retirement_time
    |rendezvousdir|run_as_owner|submit_event_notes|ulog_execute_attrs|mount_under_scratch""",
    re.VERBOSE,
)
# A command may also be spelled as the job attribute that it sets.
_ALIASES = {"cmd": "executable", "args": "arguments", "env": "environment", "userlog": "log", "prio": "priority"}
_ALIASES |= {"stdin": "input", "stdout": "output", "stderr": "error", "iwd": "initialdir", "initial_dir": "initialdir"}
_ALIASES |= {"jobbatchname": "batch_name", "acctgroup": "accounting_group", "get_env": "getenv"}
_RUN_TOGETHER = """request_cpus request_memory request_disk request_gpus notify_user transfer_executable
    transfer_input_files transfer_output_files transfer_output_remaps should_transfer_files when_to_transfer_output
    concurrency_limits deferral_time periodic_remove periodic_release on_exit_remove on_exit_hold"""
_SPELLED_AS_ATTRIBUTE = {key.replace("_", ""): key for key in _RUN_TOGETHER.split()}


def usual_key(key: str) -> str:
    """Keys ignore case, but a job attribute keeps the user's."""
    attribute = re.fullmatch(r"(?i)(?:\+|my\.)(.*)", key)
    return f"MY.{attribute[1]}" if attribute else key.lower()


def command_of(key: str) -> str | None:
    """Return the usual name of the command that a key gives."""
    key = usual_key(key)
    key = _ALIASES.get(key) or _SPELLED_AS_ATTRIBUTE.get(key, key)
    return key if _COMMANDS.fullmatch(key) else None


def commands_in(keys: list[str]) -> dict[str, str]:
    """Return the key that gives each command. The usual name wins, and the other is then a macro."""
    usual_last = sorted(keys, key=lambda key: command_of(key) == usual_key(key))
    return {command: key for key in usual_last if (command := command_of(key))}
