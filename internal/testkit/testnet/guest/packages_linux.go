package guest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// An archive is a source of Debian packages, given as options for apt. With none it is the machine's own.
type archive []string

// backports returns an archive of one suite on the machine's own mirror. Its lists are kept
// in dir, so apt's settings stay as they are.
func backports(dir, suite string) (archive, error) {
	mirrors, err := output(exec.Command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	mirror, _, _ := strings.Cut(mirrors, "\n")
	if mirror == "" {
		return nil, errors.Join(errors.New("apt knows no Debian mirror; run apt-get update, on Debian"), err)
	}
	lists, sources := filepath.Join(dir, "lists"), filepath.Join(dir, "sources.list")
	if err := os.MkdirAll(filepath.Join(lists, "partial"), 0o755); err != nil {
		return nil, err
	}
	line := fmt.Sprintf("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n", mirror, suite)
	if err := os.WriteFile(sources, []byte(line), 0o644); err != nil {
		return nil, err
	}
	a := archive{"-o", "Dir::Etc::SourceList=" + sources, "-o", "Dir::Etc::SourceParts=-", "-o", "Dir::State::Lists=" + lists,
		"-o", "Dir::Cache=" + dir, "-o", "Dir::State::status=" + os.DevNull}
	_, err = output(a.command("apt-get", "update"))
	return a, err
}

func (a archive) command(program string, args ...string) *exec.Cmd {
	return exec.Command(program, slices.Concat(a, args)...)
}

// unpack downloads packages and extracts them into root, without installing them.
func (a archive) unpack(root string, packages ...string) error {
	download := a.command("apt-get", append([]string{"download"}, packages...)...)
	download.Dir = filepath.Dir(root)
	if _, err := output(download); err != nil {
		return err
	}
	files, _ := filepath.Glob(filepath.Join(download.Dir, "*.deb"))
	for _, file := range files {
		if _, err := output(exec.Command("dpkg", "-x", file, root)); err != nil {
			return err
		}
	}
	return nil
}

// cached returns the named folder of the user's cache. If that is missing, fill makes it as root, whose
// parent is a temporary folder. It is then renamed, so that the cache never has a half-made one.
func cached(name string, fill func(root string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "duet", name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), "unpack-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	root := filepath.Join(work, "root")
	if err := fill(root); err != nil {
		return "", err
	}
	if err := os.Rename(root, path); err != nil && !errors.Is(err, os.ErrExist) { // or another run won
		return "", err
	}
	return path, nil
}
