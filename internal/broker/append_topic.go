package broker

import (
	"context"
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
)

// TopicForAppend is TopicOrCreate, but does not create a topic that would refuse the
// records' IDs. That would leave it behind, in the way of the one that the caller needs.
func (b *topicOps) TopicForAppend(ctx context.Context, name string, records []record.Record) (*meta.Topic, error) {
	t, err := b.Topic(ctx, name)
	if !errors.Is(err, fault.UnknownTopic) {
		return t, err
	}
	hasID := func(r record.Record) bool { return r.ID != "" }
	noWindow := func(s meta.Setting) bool { return s.Name == "dedup.window.ms" && s.Value == "0" }
	if slices.ContainsFunc(records, hasID) && slices.ContainsFunc(b.View().Describe(nil), noWindow) {
		return nil, fault.New(fault.UnknownTopic,
			"topic %q does not exist, and records with IDs need one that remembers them: run `oncelog topic create %s --set dedup.window.ms=7d`", name, name)
	}
	return b.TopicOrCreate(ctx, name)
}
