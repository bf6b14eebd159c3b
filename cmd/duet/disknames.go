package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
)

// onEachPath goes on after a failure, as rm and mkdir do.
func onEachPath(do func(fsys *ext4.FS, name string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		return changeVolume(args[0], func(fsys *ext4.FS) (err error) {
			for _, arg := range args[1:] {
				err = errors.Join(err, do(fsys, volumeName(arg)))
			}
			return err
		})
	}
}

func newDiskRemove() *cobra.Command {
	var recursive, force bool
	cmd := &cobra.Command{
		Use: "rm URL PATH...", Short: "Remove files and empty directories, or with -r whole trees", Args: takesAtLeast(2),
		RunE: onEachPath(func(fsys *ext4.FS, name string) error {
			if name == "." {
				return errors.New("the top directory cannot be removed; name what is in it")
			}
			switch err := fsys.Remove(name); {
			case force && errors.Is(err, fs.ErrNotExist):
				return nil
			case !errors.Is(err, syscall.ENOTEMPTY):
				return err
			case !recursive:
				return fmt.Errorf("%w; add -r to remove all that is in it", err)
			}
			return fsys.RemoveAll(name)
		}),
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove directories with all that is in them")
	cmd.Flags().BoolVarP(&force, "force", "f", false, "ignore paths that do not exist")
	return cmd
}

func newDiskMkdir() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mkdir URL PATH...", Short: "Make directories, and those that lead to them", Args: takesAtLeast(2),
		RunE: onEachPath(func(fsys *ext4.FS, name string) error { return fsys.MkdirAll(name, 0o777) }),
	}
	cmd.Flags().BoolP("parents", "p", true, "has no effect, since the parents are always made")
	return cmd
}

func newDiskMove() *cobra.Command {
	return &cobra.Command{
		Use: "mv URL PATH NEW-PATH", Short: "Rename a file or directory, or move it into the directory at NEW-PATH", Args: takes(3),
		RunE: func(_ *cobra.Command, args []string) error {
			return changeVolume(args[0], func(fsys *ext4.FS) error {
				from, to := volumeName(args[1]), volumeName(args[2])
				moved, err := fsys.Lstat(from)
				if err != nil {
					return err
				}
				if info, err := fsys.Stat(to); err == nil && info.IsDir() {
					to = path.Join(to, path.Base(from))
				} else if strings.HasSuffix(args[2], "/") && !moved.IsDir() {
					return fmt.Errorf("%q is not a directory; make it with duet disk mkdir", args[2])
				}
				return fsys.Rename(from, to)
			})
		},
	}
}
