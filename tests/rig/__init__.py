"""Real servers that play boards. Ask for a fixture by name; each test gets fresh ones.

    openssh_board    OpenSSH, logged in as the user who runs the tests
    dropbear_board   dropbear, with no SFTP and no port forwarding
    sudo_board       OpenSSH, as the non-root account `bench`, whose sudo wants `.password`
    aarch64_board    OpenSSH into an emulated Debian root with BusyBox and a bare Python, as `bench`
    armhf_board      the same for armv7l
    adb_board        adbd and an adb server, in a network namespace of their own
    old_adb_board    the same, seen without shell_v2
    remote_adb_board the same, on another PC that `.via` reaches

To run one test on several, parametrize on their names and call `request.getfixturevalue(name)`.
All but the first need root. Every one is a `tests.rig.board.Board`:

    .address, .via   for --on and --via; `.arguments` is both, ready for the command line
    .env             what ranon needs in its environment; already applied, for the Python API and children
    .folder          a scratch folder that the test and the board see under the same path
    .agent_home, .lock_dir, .home   the board's RANON_AGENT_HOME, RANON_LOCK_DIR and HOME
    .bin             first on the board's PATH, for stand-in tools; `.add_to_path(folder)` adds another
    .setenv(K="v")   more of the board's environment
    .on_login(line)  a shell line that runs before every command, such as start-up noise
    .use_python(p)   the board's `python3`; on x86 boards it begins as the tests' own interpreter
    .link            `.cut()`, `.silence()`, `.restore()`, `.limit(bits_per_s)`, `.cut_after(bytes)`,
                     `.bytes_to_board`, `.connections`

SSH boards also have `.configure(*sshd_config_lines)` and `.client.configure(*ssh_config_lines)`.
`tests.rig.pythons.find_python("3.6")` finds other interpreters. The Debian roots are built on first use, or by
`python -m tests.rig.roots`, into RANON_RIG_CACHE (default: ranon-rig in the user's cache folder).
"""
