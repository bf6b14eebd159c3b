package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/duet/duet/ext4"
	volumesnapshot "github.com/duet/duet/ext4/snapshot"
	"github.com/duet/duet/nvme"
)

func newDiskBackup() *cobra.Command {
	return &cobra.Command{
		Use: "backup URL FILE", Short: "Copy the volume to a sparse image, even while a program writes to it", Args: takes(2),
		Example: "  duet disk backup file:kv.img /backups/kv.img",
		RunE: func(cmd *cobra.Command, args []string) error {
			url, name := args[0], args[1]
			if resolved, err := filepath.EvalSymlinks(name); err == nil {
				name = resolved
			}
			if err := checkBackupName(url, name); err != nil {
				return err
			}
			return readDevice(url, volumesnapshot.Config{TempDir: filepath.Dir(name)}, func(source readable) error {
				ctx, stop := untilSignal(cmd.Context())
				defer stop()
				if err := backUp(ctx, source, name, cmd.ErrOrStderr()); err != nil {
					return fmt.Errorf("back up %s: %w; %s is as it was", url, err, name)
				}
				return syncFolder(filepath.Dir(name))
			})
		},
	}
}

func checkBackupName(url, name string) error {
	info, err := os.Stat(name)
	if err != nil {
		return nil //nolint:nilerr // making the file will tell
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; give the name of the new image", name)
	}
	if err := refuseImage(url, name); err != nil {
		return err
	}
	// A program that has the old image open would go on writing to a file without a name.
	old, err := nvme.Config{ReadOnly: true}.Open("file:" + name + "?io=plain&direct=false")
	if err == nil {
		return old.Close()
	}
	if errors.Is(err, syscall.EBUSY) {
		return fmt.Errorf("%s is in use, so it cannot be replaced: %w; name another file", name, syscall.EBUSY)
	}
	return nil
}

// backUp gives the image its name only when it is complete and durable.
func backUp(ctx context.Context, source ext4.Device, name string, messages io.Writer) error {
	f, err := os.CreateTemp(filepath.Dir(name), "."+filepath.Base(name)+".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := cmp.Or(f.Truncate(source.Size()), f.Close()); err != nil {
		return err
	}
	// Going past the page cache leaves no heap of dirty pages for the program's next sync to wait behind.
	image, err := nvme.Open("file:" + f.Name() + "?io=plain")
	if err != nil {
		if image, err = nvme.Open("file:" + f.Name() + "?io=plain&direct=false"); err != nil {
			return err
		}
	}
	bar := newBar(messages, source.Size(), true)
	err = volumesnapshot.WriteImage(ctx, image, source, func(done, total int64) {
		if bar.GetMax64() != total {
			bar.ChangeMax64(total)
		}
		_ = bar.Set64(done)
	})
	_ = bar.Finish()
	if err := cmp.Or(err, image.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), name)
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(folder.Sync(), folder.Close())
}
