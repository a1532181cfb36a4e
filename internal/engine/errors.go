package engine

import (
	"errors"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// ErrClosed is the error of a call to a driver that has been closed.
var ErrClosed = fault.New(fault.Closed, "the store is closed")

// UnknownShard returns the error for a shard that is not here.
func UnknownShard(id shard.ID) error {
	return fault.New(fault.UnknownShard, "shard %d has been removed, or is not created yet", id)
}

var errStopped = errors.New("has stopped until a restart")

// Stopped returns the error of a shard that cause has stopped.
func Stopped(spec shard.Spec, cause error) error {
	if code := fault.CodeOf(cause); code != fault.Damaged && code != fault.NewerFormat {
		return fmt.Errorf("%s %w: %w", spec, errStopped, fault.New(fault.Storage, "%v", cause))
	}
	return fmt.Errorf("%s %w: %w", spec, errStopped, cause)
}

// IsDiskFull reports whether err is a lack of room, which stops no shard and is worth another try.
func IsDiskFull(err error) bool { return errors.Is(err, fault.DiskFull) }
