package static

import (
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"syscall"
)

const indexName = "index.html"

var errNeedsSlash = errors.New("the path names a directory")

// An openFile is a regular file that a path led to.
type openFile struct {
	fs.File
	name string
	info fs.FileInfo
}

// open finds the file for a request's path.
func open(fsys fs.FS, urlPath string) (openFile, error) {
	name, rooted := strings.CutPrefix(urlPath, "/")
	wantsIndex := strings.HasSuffix(urlPath, "/")
	if wantsIndex {
		name += indexName
	}
	if !rooted || name == "." || !fs.ValidPath(name) || strings.ContainsRune(name, 0) {
		return openFile{}, fs.ErrNotExist
	}
	// Look first, because merely opening a device or a FIFO has effects.
	info, err := fs.Stat(fsys, name)
	switch {
	case wantsIndex && errors.Is(err, fs.ErrNotExist) && isDir(fsys, path.Dir(name)):
		return openFile{}, fs.ErrPermission
	case err != nil:
		return openFile{}, err
	case info.IsDir() && !wantsIndex:
		return openFile{}, errNeedsSlash
	case !info.Mode().IsRegular():
		return openFile{}, fs.ErrPermission
	}
	return openRegular(fsys, name)
}

// openRegular describes what it opened, which may have replaced what was looked at.
func openRegular(fsys fs.FS, name string) (openFile, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return openFile{}, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fs.ErrPermission
	}
	if err != nil {
		_ = file.Close()
		return openFile{}, err
	}
	return openFile{file, name, info}, nil
}

func isDir(fsys fs.FS, name string) bool {
	info, err := fs.Stat(fsys, name)
	return err == nil && info.IsDir()
}

// refuse answers a request whose file could not be had.
func refuse(r Request, err error) Response {
	switch {
	case errors.Is(err, errNeedsSlash):
		return redirectToDirectory(r)
	case errors.Is(err, fs.ErrPermission):
		return StatusPage(http.StatusForbidden)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, syscall.ELOOP):
		return StatusPage(http.StatusNotFound)
	}
	response := StatusPage(http.StatusInternalServerError)
	response.Err = err
	return response
}
