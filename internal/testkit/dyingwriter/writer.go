package dyingwriter

import (
	"cmp"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strconv"
	"syscall"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/nvme"
)

const (
	urlVariable    = "DUET_TEST_WRITER_URL"
	endingVariable = "DUET_TEST_WRITER_ENDING"

	// Each of so many goroutines has a directory, in which it makes up to so many rounds of changes.
	writers, maxRounds = 2, 60
)

// An Ending is how the writer dies.
type Ending string

// The endings. With Kill, the writer goes on until the test kills it.
const (
	Exit        Ending = "exit"
	Panic       Ending = "panic"
	CloseDevice Ending = "close the device and exit"
	Kill        Ending = "kill"
)

func init() {
	url := os.Getenv(urlVariable)
	if url == "" {
		return
	}
	dev, err := nvme.Open(url)
	must(err)
	fsys, err := ext4.Open(dev)
	must(err)
	for writer := 1; writer < writers; writer++ {
		go write(fsys, writer)
	}
	write(fsys, 0)
	switch Ending(os.Getenv(endingVariable)) {
	case Panic:
		panic("on purpose")
	case CloseDevice:
		_ = dev.Close()
	case Kill:
		_, _ = os.Stdin.Read(make([]byte, 1)) // which ends if the test does
	case Exit:
	}
	syscall.Exit(0)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// record is what a round appends. Some are long enough to bypass the volume's cache.
func record(round int) []byte {
	if round%16 == 5 {
		return testdisk.Bytes(round, 70_000)
	}
	return testdisk.Bytes(round, 1+round*97%3000)
}

func modeOf(round int) fs.FileMode { return 0o600 | fs.FileMode(round%0o100) }

// write prints the writer's number after each round.
func write(fsys *ext4.FS, writer int) {
	dir := strconv.Itoa(writer)
	must(fsys.Mkdir(dir, 0o755))
	f, err := fsys.OpenFile(dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err == nil {
		err = f.Preallocate(0, 64<<10)
	}
	for round := 0; round < maxRounds && err == nil; round++ {
		_, err = f.Write(record(round))
		err = cmp.Or(err, fsys.WriteFile(dir+"/new", []byte(strconv.Itoa(round)), 0o600), fsys.Chmod(dir+"/new", modeOf(round)),
			fsys.SetXattr(dir+"/new", "user.round", []byte(strconv.Itoa(round))), fsys.Rename(dir+"/new", dir+"/latest"))
		if writer > 0 && round%8 == 0 && round < maxRounds/2 { // so that some kills come during a commit
			err = cmp.Or(err, f.SyncData())
		}
		if err == nil {
			fmt.Println(writer)
		}
	}
	if writer == 0 { // the others may meet a closed device
		must(err)
	}
}
