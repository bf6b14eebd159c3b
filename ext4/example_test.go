package ext4_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/nvme"
)

func Example() {
	image, remove := exampleImage() // as from mke2fs -t ext4 disk.img 4M
	defer remove()
	dev, err := nvme.Open("file:" + image)
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	fsys, err := ext4.Open(dev)
	if err != nil {
		log.Fatal(err)
	}
	defer fsys.Close()

	if err := errors.Join(fsys.MkdirAll("site/css", 0o755), fsys.WriteFile("site/index.html", []byte("hello"), 0o644)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(fs.Glob(fsys, "site/*"))
	// Output: [site/css site/index.html] <nil>
}

func ExampleConfig_Open() {
	fsys, err := ext4.Config{ReadOnly: true}.Open(exampleDevice())
	if err != nil {
		log.Fatal(err)
	}
	defer fsys.Close()
	fmt.Println(fsys.Usage().Label)
	fmt.Println(fsys.Mkdir("new", 0o755))
	// Output:
	// example
	// mkdir new: read-only file system
}

// After a power cut, the name leads to all of the old contents or all of the new.
func ExampleFS_Rename() {
	fsys, err := ext4.Open(exampleDevice())
	if err != nil {
		log.Fatal(err)
	}
	defer fsys.Close()

	f, err := fsys.Create("settings.new")
	if err != nil {
		log.Fatal(err)
	}
	_, err = f.WriteString("colour = blue")
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(fsys.Rename("settings.new", "settings"), fsys.Sync()); err != nil {
		log.Fatal(err)
	}
	data, _ := fsys.ReadFile("settings")
	fmt.Printf("%s\n", data)
	// Output: colour = blue
}

// A file that is open outlives its name.
func ExampleFS_OpenFile() {
	fsys, err := ext4.Open(exampleDevice())
	if err != nil {
		log.Fatal(err)
	}
	defer fsys.Close()

	f, err := fsys.OpenFile("scratch", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	if err := fsys.Remove("scratch"); err != nil {
		log.Fatal(err)
	}
	if _, err := f.WriteAt([]byte("still here"), 0); err != nil {
		log.Fatal(err)
	}
	data, _ := io.ReadAll(f)
	_, err = fsys.Stat("scratch")
	fmt.Println(string(data), errors.Is(err, fs.ErrNotExist))
	// Output: still here true
}
