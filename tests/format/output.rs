use std::fs;

use cudag::{Dag, ErrorKind, OutputFile, Source};

use crate::assert_says;

#[test]
fn a_path_that_cannot_be_written_is_found_at_once() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["absent/out.npy", ".", "new/"] {
        let path = folder.path().join(name);
        let error = OutputFile::create(&path).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_says(error, &format!("{}: cannot write it", path.display()));
    }
}

#[test]
fn the_old_file_stays_until_the_commit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.json");
    fs::write(&path, "old").unwrap();
    let file = OutputFile::create(&path).unwrap();

    let mut dag = Dag::new();
    dag.kernel("k", Source::binary(b"\x7fELF"));
    assert_says(dag.save(&path).unwrap_err(), "kernel `k`: a graph file cannot hold a cubin");
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");

    file.commit("new").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("target", &link).unwrap();
    OutputFile::create(&link).unwrap().commit("new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&target).unwrap(), "new");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let file = OutputFile::create(&pipe).unwrap();
    let writer = std::thread::spawn(|| file.commit("through"));
    assert_eq!(fs::read_to_string(&pipe).unwrap(), "through");
    writer.join().unwrap().unwrap();
    assert!(!pipe.is_file());
}
