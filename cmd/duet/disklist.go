package main

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"path"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
)

func newDiskList() *cobra.Command {
	return &cobra.Command{
		Use: "ls URL [PATH]", Short: "List a directory: mode, owner, group, size, time and name",
		Args: takesBetween(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return readVolume(args[0], func(fsys *ext4.FS) error {
				w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
				return cmp.Or(list(w, fsys, volumeName(path.Join(args[1:]...))), w.Flush())
			})
		},
	}
}

// list goes on past a damaged file, so that the others can be found and saved.
func list(w io.Writer, fsys *ext4.FS, name string) error {
	if info, err := fsys.Stat(name); err != nil || !info.IsDir() {
		return printFile(w, fsys, name)
	}
	entries, err := fsys.ReadDir(name)
	for _, entry := range entries {
		err = cmp.Or(err, printFile(w, fsys, path.Join(name, entry.Name())))
	}
	return err
}

func printFile(w io.Writer, fsys *ext4.FS, name string) error {
	info, err := fsys.Lstat(name)
	if err != nil {
		return err
	}
	shown := printable(info.Name())
	if info.Mode().Type() == fs.ModeSymlink {
		target, err := fsys.ReadLink(name)
		if err != nil {
			return err
		}
		shown += " -> " + printable(target)
	}
	stat := info.Sys().(*ext4.Stat)
	_, err = fmt.Fprintf(w, "%v\t%d\t%d\t%d\t%s\t%s\n", info.Mode(), stat.UID, stat.GID, info.Size(), info.ModTime().Format(time.DateTime), shown)
	return err
}
