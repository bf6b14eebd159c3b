package disk

import (
	"errors"

	"github.com/duet/duet/ext4/internal/layout"
)

// Stop ends all writing, and returns the cause.
func (d *Disk) Stop(cause error) error {
	if d.fault.CompareAndSwap(nil, &cause) && errors.Is(cause, layout.ErrDamaged) && d.OnDamage != nil {
		d.OnDamage()
	}
	return cause
}

// Damaged is Stop with an error that blames the volume's contents.
func (d *Disk) Damaged(format string, args ...any) error {
	return d.Stop(layout.Damaged(format, args...))
}

// Fault is the first cause given to Stop, or the device's first error.
func (d *Disk) Fault() error {
	if cause := d.fault.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Amend durably changes one block even after Stop, in order to record the fault
// on the volume. It writes only if edit reports that it has changed the block.
func (d *Disk) Amend(block uint64, edit func([]byte) (changed bool)) error {
	data := make([]byte, d.blockSize)
	return d.call(func(term uint64) error {
		d.writing.Lock()
		defer d.writing.Unlock()
		// What looks like damage may be the work of another program, which must not be written over.
		d.guard.expire()
		if err := d.readDevice(data, block); err != nil || !edit(data) {
			return err
		}
		if err := d.writeGuarded(data, block, term); err != nil {
			return err
		}
		return d.flushDevice()
	})
}
