package guest

import (
	"debug/elf"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// withLibraries returns files and the shared libraries that they load.
func withLibraries(files map[string]string) (map[string]string, error) {
	all := maps.Clone(files)
	for _, source := range files {
		if !needsLibraries(source) {
			continue
		}
		listing, err := output(exec.Command("ldd", source))
		if err != nil {
			return nil, err
		}
		for _, match := range libraryPath.FindAllStringSubmatch(listing, -1) {
			all[match[1]] = match[1]
		}
	}
	return all, nil
}

func needsLibraries(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	libraries, _ := file.ImportedLibraries()
	return len(libraries) > 0
}

// writeInitramfs archives files in dir and returns the archive's path. It is
// not compressed, because an emulated processor would have to undo that.
func writeInitramfs(dir string, files map[string]string) (string, error) {
	tree := filepath.Join(dir, "tree")
	for target, source := range files {
		source, err := filepath.Abs(source)
		if err != nil {
			return "", err
		}
		link := filepath.Join(tree, target)
		if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
			return "", err
		}
		if err := os.Symlink(source, link); err != nil {
			return "", err
		}
	}
	var names strings.Builder
	err := fs.WalkDir(os.DirFS(tree), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(filepath.Join(tree, name), 0o755) // whatever the umask
		}
		names.WriteString(name + "\n")
		return err
	})
	if err != nil {
		return "", err
	}
	archive := filepath.Join(dir, "initramfs")
	cpio := exec.Command("cpio", "--create", "--format=newc", "--dereference", "--owner=0:0", "-O", archive)
	cpio.Dir, cpio.Stdin = tree, strings.NewReader(names.String())
	_, err = output(cpio)
	return archive, err
}
