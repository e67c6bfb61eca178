package doctor

import (
	"math"

	"radish/kvpool"
)

// examineDisk reports on the disk tier's folder, if one is asked for, and fails if a server would refuse it.
func (d *doctor) examineDisk() error {
	if !d.Disk.Enabled {
		return nil
	}
	d.heading("Disk tier")
	space, err := d.Disk.Prepare()
	if err != nil {
		d.line("Refused", "%v", err)
		return err
	}
	maxBytes, minFreeBytes := d.Disk.Limits(space)
	d.line("Folder", "%s", d.Disk.Root())
	d.line("Disk", "%s free of %s, of which %s stay free", kvpool.FormatBytes(space.FreeBytes), kvpool.FormatBytes(space.TotalBytes), kvpool.FormatBytes(minFreeBytes))
	if maxBytes == math.MaxInt64 {
		d.line("Size limit", "none")
		maxBytes = space.TotalBytes - minFreeBytes
	} else {
		d.line("Size limit", "%s", kvpool.FormatBytes(maxBytes))
	}
	d.diskBytes = maxBytes
	return nil
}
