package partition

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

// Preview says what other settings would delete now, and changes nothing.
var Preview = shard.DefineQuery[settings.Topic, Loss](&requests, 0x022f, "partition.Preview", (*Partition).Preview).Since(shard.Rules2)

// Loss is what a change of settings would take from a partition.
type Loss struct {
	// Records counts the committed records that retention would delete, and Kept the rest.
	Records int64 `cbor:"1,keyasint,omitempty"`
	Kept    int64 `cbor:"2,keyasint,omitempty"`
	// IDs counts the remembered IDs if some of them would be forgotten, and is otherwise zero.
	IDs int64 `cbor:"3,keyasint,omitempty"`
}

// Preview answers the Preview message.
func (p *Partition) Preview(ctx context.Context, next *settings.Topic) (*Loss, error) {
	v := p.show()
	if v.Config == nil {
		return nil, p.errUnconfigured()
	}
	old, config := v.Config.Settings, *v.Config
	config.Settings, v.Config = *next, &config
	trim, err := p.retainOnce(ctx, &v, true)
	if err != nil {
		return nil, err
	}
	loss, start := new(Loss), min(trim.Start, v.Ends.Stable)
	if loss.Records, err = p.countCommitted(ctx, &v, trim.From, start); err != nil {
		return nil, err
	}
	if loss.Kept, err = p.countCommitted(ctx, &v, start, v.Ends.Stable); err != nil {
		return nil, err
	}
	ids := p.ids.Stats()
	mark, dedups := idMark(&config, p.env.Self.Now())
	shorter := next.DedupWindowMs < old.DedupWindowMs && (!dedups || ids.Oldest <= mark)
	if ids.Oldest != 0 && (shorter || !next.SameIDs(&old)) {
		loss.IDs = ids.IDs
	}
	return loss, nil
}
