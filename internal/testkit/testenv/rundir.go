package testenv

import (
	"io/fs"
	"log"
	"os"
)

// OwnDir is for TestMain. It points DUET_DIR at a new folder that every user
// can write, so that control sockets do not land in the machine's.
func OwnDir() (dir string, remove func()) {
	dir, err := os.MkdirTemp("/tmp", "duet") // TMPDIR may be too long for a socket's path
	if err == nil {
		err = os.Chmod(dir, 0o777|fs.ModeSticky)
	}
	if err == nil {
		err = os.Setenv("DUET_DIR", dir)
	}
	if err != nil {
		log.Fatal(err)
	}
	return dir, func() { _ = os.RemoveAll(dir) }
}
