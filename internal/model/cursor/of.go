package cursor

import (
	"context"

	"github.com/oncelog/oncelog/internal/model/record"
)

// Of is a Reader that gives records as the public type R, which makes it an oncelog.Cursor.
type Of[R ~record.Fields] struct{ *Reader }

// Next waits for records, and returns up to limit.
func (c Of[R]) Next(ctx context.Context, limit int) ([]R, error) { return c.read(ctx, limit, true) }

// Poll returns up to limit records without waiting.
func (c Of[R]) Poll(ctx context.Context, limit int) ([]R, error) { return c.read(ctx, limit, false) }

func (c Of[R]) read(ctx context.Context, limit int, wait bool) ([]R, error) {
	batch, err := c.Read(ctx, limit, wait)
	if err != nil {
		return nil, err
	}
	return record.Convert[R](batch.Records), nil
}
