//go:build linux

// Treeload does one turn of the benchmark that copies Go's source tree to a
// volume and back, and prints the result as JSON. Bench starts it.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

var (
	job  = flag.String("job", "", "`what` to time: put, get or mke2fs")
	duet = flag.String("duet", "duet", "the `path` of the duet command")
	dir  = flag.String("dir", "", "the `folder` in which to keep the image and the copy meanwhile")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("treeload: ", err)
	}
}

func run() error {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return fmt.Errorf("find Go's source tree: %w", err)
	}
	tree, err := filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(string(goroot)), "src"))
	if err != nil {
		return err
	}
	// This also brings the tree into the page cache, for every contestant alike.
	want, size, err := describe(tree)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(*dir, "tree-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	sample, err := measureJob(tree, scratch, want)
	if err != nil {
		return err
	}
	sample.Traffic.Requests, sample.Traffic.Bytes = int64(len(want)), size
	return json.NewEncoder(os.Stdout).Encode(sample)
}

func measureJob(tree, scratch string, want map[string]string) (sample measure.Sample, err error) {
	image, out := filepath.Join(scratch, "volume.img"), filepath.Join(scratch, "out")
	format := []string{"mke2fs", "-q", "-t", "ext4", image, "1G"}
	put := []string{*duet, "disk", "put", "file:" + image, "/src", tree}
	syscall.Sync() // so that no contestant waits for what the last one left to be written
	switch *job {
	case "mke2fs":
		return runAll(append(format, "-d", tree))
	case "put":
		if sample, err = runAll(format, put); err == nil {
			_, err = runAll([]string{"e2fsck", "-fn", image})
		}
		return sample, err
	case "get":
		if _, err := runAll(format, put); err != nil {
			return sample, err
		}
		if sample, err = runAll([]string{*duet, "disk", "get", "file:" + image, "/src", out}); err != nil {
			return sample, err
		}
		got, _, err := describe(out)
		if err == nil && !maps.Equal(want, got) {
			err = fmt.Errorf("the copy differs from %s", tree)
		}
		return sample, err
	}
	return sample, fmt.Errorf("--job %q is unknown; use put, get or mke2fs", *job)
}

// runAll gives the wall time and the CPU time of commands.
func runAll(commands ...[]string) (sample measure.Sample, err error) {
	start := time.Now()
	for _, args := range commands {
		cmd := exec.Command(args[0], args[1:]...)
		if output, err := cmd.CombinedOutput(); err != nil {
			return sample, fmt.Errorf("%s: %w: %s", args[0], err, output)
		}
		sample.Usage.ServerCPU += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	sample.Traffic.Elapsed = time.Since(start)
	return sample, nil
}

// describe returns the mode, time and checksum of everything in a tree, and the bytes in its files.
func describe(tree string) (files map[string]string, size int64, err error) {
	files = map[string]string{}
	fsys := os.DirFS(tree)
	err = fs.WalkDir(fsys, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := fs.Lstat(fsys, name)
		if err != nil {
			return err
		}
		var data []byte
		var target string
		switch info.Mode().Type() {
		case 0:
			data, err = fs.ReadFile(fsys, name)
		case fs.ModeSymlink:
			target, err = fs.ReadLink(fsys, name)
		}
		size += int64(len(data))
		files[name] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), target, sha256.Sum256(data))
		return err
	})
	return files, size, err
}
