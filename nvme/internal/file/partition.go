package file

import "os"

// ClaimPartition implements [block.PartitionClaimer].
func (d *driver) ClaimPartition(_ int, off, size int64) error {
	_, err := retryWhileBusy(lockLimit(d.IsImage()), func() (*os.File, error) {
		return nil, explainLock(lockPartition(d.file, off, size, !d.info.ReadOnly))
	})
	if err != nil || d.IsImage() {
		return err
	}
	d.kernelPartitions, err = holdKernelPartitions(d.file, off, size)
	if d.info.ReadOnly { // a reader only tries them, so as to let other readers in
		d.releaseKernelPartitions()
	}
	return err
}

func (d *driver) releaseKernelPartitions() {
	for _, f := range d.kernelPartitions {
		_ = f.Close()
	}
	d.kernelPartitions = nil
}

// IsImage reports that the device is a regular file.
func (d *driver) IsImage() bool {
	info, err := d.file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// openUnclaimed opens path, and leaves it to ClaimPartition to keep other programs out.
func openUnclaimed(path string, readOnly bool) (*os.File, error) {
	isImage, err := examine(path)
	if err != nil {
		return nil, err
	}
	// A writer of the whole image would take an open for writing for an intruder, so look for its lock first.
	f, err := os.Open(path)
	if err != nil {
		return nil, explainOpen(err)
	}
	if readOnly {
		return f, nil
	}
	defer release(f)
	if _, err := retryWhileBusy(lockLimit(isImage), func() (*os.File, error) { return nil, explainLock(lockFile(f, false)) }); err != nil {
		return nil, err
	}
	writable, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, explainOpen(err)
	}
	return writable, nil
}
