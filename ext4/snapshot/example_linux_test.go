package snapshot_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/snapshot"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/nvme"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleTake() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	image := filepath.Join(dir, "disk.img")
	check(os.WriteFile(image, testdisk.Empty(), 0o600))

	// This part would be in the program that has the volume.
	dev := must(nvme.Open("file:" + image + "?direct=false"))
	defer dev.Close()
	fsys := must(ext4.Open(dev))
	defer fsys.Close()
	check(fsys.WriteFile("state", []byte("before"), 0o644))

	s := must(snapshot.Take("file:" + image))
	defer s.Close()
	check(fsys.WriteFile("state", []byte("after"), 0o644))
	check(fsys.Sync())

	old := must(ext4.Config{ReadOnly: true}.Open(s))
	defer old.Close()
	fmt.Printf("%s\n", must(old.ReadFile("state")))
	// Output: before
}
