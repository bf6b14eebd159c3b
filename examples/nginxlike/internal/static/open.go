package static

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"syscall"

	"github.com/duet/duet/examples/nginxlike/internal/compress"
)

const gzipSuffix = ".gz"

var (
	errNeedsSlash = errors.New("the path names a directory")
	errNoIndex    = errors.New("the directory has no index")
	errNoGzipForm = errors.New("the file has no gzip form")
)

// A seekableFile is what every file system that we serve from opens.
type seekableFile interface {
	fs.File
	io.ReaderAt
}

// A source is the regular file that a request is answered from.
type source struct {
	seekableFile
	representation
}

// open finds the source for a request's path. The cache holds only what has passed through here.
func (s *Site) open(urlPath string, gzip bool) (source, error) {
	if !s.options.Dotfiles && isDotted(strings.TrimPrefix(urlPath, "/")) {
		return source{}, fs.ErrNotExist
	}
	if root, ok := s.fsys.(*Root); ok {
		if err := root.follow(); err != nil {
			return source{}, err
		}
	}
	src, err := s.find(urlPath, gzip)
	if err == nil && s.options.Private.contain(src, src.info) {
		_ = src.Close()
		return source{}, fs.ErrNotExist
	}
	return src, err
}

func (s *Site) find(urlPath string, gzip bool) (source, error) {
	name, err := s.locate(urlPath)
	if err != nil {
		return source{}, err
	}
	f := representation{contentType: typeOf(name)}
	precompressed := s.options.Precompressed && isRegular(s.fsys, name+gzipSuffix)
	compressible := s.options.Gzip && compress.Suits(f.contentType)
	f.varies = precompressed || compressible
	if gzip && precompressed {
		f.coding = fromGzipFile
		if src, err := openRegular(s.fsys, name+gzipSuffix, f); err == nil {
			return src, nil
		}
		f.coding = identity
	}
	// Look first, because merely opening a device or a FIFO has effects.
	info, err := fs.Stat(s.fsys, name)
	switch {
	case err != nil:
		return source{}, err
	case info.IsDir():
		return source{}, errNeedsSlash
	case !info.Mode().IsRegular():
		return source{}, fs.ErrPermission
	case gzip && (!compressible || info.Size() < compress.MinBytes):
		return source{}, errNoGzipForm
	case gzip:
		f.coding = gzipOnTheFly
	}
	return openRegular(s.fsys, name, f)
}

// locate returns the name that a path stands for: a directory's is that of its index.
func (s *Site) locate(urlPath string) (string, error) {
	name, rooted := strings.CutPrefix(urlPath, "/")
	if !rooted || strings.ContainsRune(name, 0) || name != "" && !isClean(strings.TrimSuffix(name, "/")) {
		return "", fs.ErrNotExist
	}
	if !strings.HasSuffix(urlPath, "/") {
		return name, nil
	}
	for _, index := range s.options.Index {
		if info, err := fs.Stat(s.fsys, name+index); err == nil && !info.IsDir() {
			return name + index, nil
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	if info, err := fs.Stat(s.fsys, directoryOf(urlPath)); err != nil || !info.IsDir() {
		return "", cmp.Or(err, fs.ErrNotExist)
	}
	return "", errNoIndex
}

// isClean is fs.ValidPath for names in any encoding, and refuses ".".
func isClean(name string) bool {
	return name != "." && fs.ValidPath(strings.ToValidUTF8(name, "_"))
}

func directoryOf(urlPath string) string { return cmp.Or(strings.Trim(urlPath, "/"), ".") }

// openRegular describes what it opened, which may have replaced what was looked at.
func openRegular(fsys fs.FS, name string, f representation) (source, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return source{}, err
	}
	seekable, canSeek := file.(seekableFile)
	f.info, err = file.Stat()
	if err == nil && (!canSeek || !f.info.Mode().IsRegular()) {
		err = fs.ErrPermission
	}
	if err != nil {
		_ = file.Close()
		return source{}, err
	}
	return source{seekable, f}, nil
}

func isRegular(fsys fs.FS, name string) bool {
	info, err := fs.Stat(fsys, name)
	return err == nil && info.Mode().IsRegular()
}

// refuse answers a request whose file could not be had.
func refuse(r *Request, err error) Response {
	switch {
	case errors.Is(err, errNeedsSlash):
		return RedirectToDirectory(r)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, errNoIndex), errors.Is(err, syscall.ELOOP):
		return StatusPage(http.StatusForbidden)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrInvalid), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG):
		return StatusPage(http.StatusNotFound)
	}
	response := StatusPage(http.StatusInternalServerError)
	response.Err = err
	return response
}
