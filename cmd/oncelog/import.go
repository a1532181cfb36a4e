package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/files/slait"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
)

func newImport(*app) *cobra.Command {
	return &cobra.Command{Use: "import", Short: "Bring in another system's data"}

}

// slaitSettings keep every record exactly, whatever the server's defaults, and remember
// its ID for good so that importing again adds nothing.
var slaitSettings = map[string]string{
	"dedup.window.ms":         strconv.FormatInt(settings.Forever.Milliseconds(), 10),
	"dedup.id":                "header:id",
	"cleanup.policy":          "delete",
	"retention.ms":            "-1",
	"retention.bytes":         "-1",
	"max.message.bytes":       strconv.Itoa(settings.MessageBytesMax),
	"message.timestamp.type":  "CreateTime",
	"message.timestamp.order": "any",
}

// imported is the outcome for one topic.
type imported struct {
	Topic      string       `json:"topic"`
	Stored     int64        `json:"stored"`
	Duplicates int64        `json:"duplicates"`
	Torn       []slait.Tear `json:"torn"`
}

func newImportSlait(a *app) *cobra.Command {
	return a.clientCommand(&cobra.Command{
		Use:   "slait DIR",
		Short: "Import a Slait data directory",
		Long: `Import DIR/TOPIC/PARTITION/*.log, exact to the nanosecond and the byte.

Each topic keeps its name, and a partition's name becomes its records' key. A torn tail
is reported and the rest imported. Running it again adds only what is new.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			results, err := a.importSlait(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.print(map[string]any{"topics": results}, nil)
		},
	})
}

func (a *app) importSlait(ctx context.Context, dir string) (results []imported, err error) {
	topics, err := slait.List(dir)
	if err != nil {
		return nil, err
	}
	for _, topic := range topics {
		if err := meta.CheckTopicName(topic.Name); err != nil {
			return nil, fmt.Errorf("%w; rename its directory in %s", err, dir)
		}
	}
	for _, topic := range topics {
		if err := a.prepareImport(ctx, topic.Name); err != nil {
			return nil, err
		}
	}
	for _, topic := range topics {
		result, err := a.importTopic(ctx, topic)
		if err != nil {
			return nil, fmt.Errorf("%w\nrunning the import again goes on from there", err)
		}
		for _, tear := range result.Torn {
			a.notef("warning: %s is torn: the %s from byte %d on are not a whole record, and were left out", printable(tear.Path), plural(tear.Bytes, "byte"), tear.Pos)
		}
		a.notef("%s: stored %s, %s", topic.Name, plural(result.Stored, "record"), plural(result.Duplicates, "duplicate"))
		results = append(results, result)
	}
	return results, nil
}

// prepareImport creates a topic, or checks that the one there can take an import.
func (a *app) prepareImport(ctx context.Context, name string) error {
	topics, err := stub(a, oncelogv1connect.NewTopicServiceClient)
	if err != nil {
		return err
	}
	res, err := topics.DescribeTopic(ctx, &oncelogv1.DescribeTopicRequest{Name: name, WithSettings: true})
	if errors.Is(err, fault.UnknownTopic) {
		_, err = topics.CreateTopic(ctx, &oncelogv1.CreateTopicRequest{Name: name, Settings: slaitSettings})
		return err
	}
	if err != nil {
		return err
	}
	unfits := [][2]string{{"dedup.window.ms", "0"}, {"message.timestamp.type", "LogAppendTime"}}
	place := res.EffectiveSettings["dedup.id"]
	if source, _ := eventid.Parse(place); len(source) != 1 || source[0].Kind != eventid.Header {
		unfits = append(unfits, [2]string{"dedup.id", place})
	}
	for _, unfit := range unfits {
		if setting := unfit[0]; res.EffectiveSettings[setting] == unfit[1] {
			return fmt.Errorf("topic %s has %s=%s, under which an import is not exact or cannot be repeated: run `oncelog topic alter %s --set %s=%s`",
				name, setting, unfit[1], name, setting, slaitSettings[setting])
		}
	}
	return nil
}

func (a *app) importTopic(ctx context.Context, topic slait.Topic) (imported, error) {
	conn, err := a.connect()
	if err != nil {
		return imported{}, err
	}
	var size int64
	for _, p := range topic.Partitions {
		size += p.Bytes
	}
	bar := a.progress(topic.Name, size)
	defer bar.Finish() //nolint:errcheck // It only draws.
	torn, up := []slait.Tear{}, newUpload(conn, topic.Name, nil)
	err = up.run(ctx, func() error {
		for _, p := range topic.Partitions {
			from := origin{name: topic.Name + "/" + printable(p.Name)}
			tears, err := p.Read(func(r *record.Record) error {
				_ = bar.Add(slait.HeaderBytes + len(r.Value))
				return up.add(r, from)
			})
			if err != nil {
				return err
			}
			torn = append(torn, tears...)
		}
		return nil
	})
	if err != nil {
		return imported{}, err
	}
	return imported{topic.Name, up.stored, up.duplicates, torn}, nil
}
