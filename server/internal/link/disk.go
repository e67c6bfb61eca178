package link

import (
	"context"

	"radish/internal/wire"
)

// DiskError says why the disk tier did not do what it was asked.
type DiskError struct{ Cause string }

func (e *DiskError) Error() string { return e.Cause }

func diskError(cause string) error {
	if cause == "" {
		return nil
	}
	return &DiskError{cause}
}

// HasDisk reports whether there is a disk tier.
func (l *Link) HasDisk() bool { return l.info.StagingSlots > 0 }

// ClearDisk deletes this model's blocks from the disk tier, whether or not requests are open. It returns
// the epoch that followed.
func (l *Link) ClearDisk(ctx context.Context) (epoch string, err error) {
	q := &query{disk: &wire.DiskCommand{}}
	if err := l.ask(ctx, q); err != nil {
		return "", err
	}
	return q.report.Epoch, q.err
}

// DrainToDisk returns once the disk tier has been offered all that the cache holds.
func (l *Link) DrainToDisk(ctx context.Context) error {
	q := &query{disk: &wire.DiskCommand{Drain: true}}
	if err := l.ask(ctx, q); err != nil {
		return err
	}
	return q.err
}

func (l *Link) answerDisk(answer wire.DiskAnswer) {
	if q := l.queries[answer.ID]; q != nil && !q.disk.Drain {
		l.epoch = newEpoch()
	}
	l.answer(answer.ID, false, wire.Inspection{}, diskError(answer.Err))
}
