// @ts-check
// Drives kafkajs. ../driver/driver.go defines the protocol.
'use strict'

const readline = require('node:readline')
const { Kafka, CompressionTypes, Partitioners, logLevel } = require('kafkajs')

/**
 * @typedef {object} Job
 * @property {string} client
 * @property {'produce' | 'join'} op
 * @property {string[]} brokers
 * @property {string} topic
 * @property {'none' | 'gzip'} codec
 * @property {string} group
 * @property {'earliest' | 'latest'} reset
 */

/** @type {Job} */
const job = JSON.parse(process.argv[2])
const BATCH_RECORDS = 500

const kafka = new Kafka({
  clientId: job.client,
  brokers: job.brokers,
  logLevel: logLevel.WARN,
  logCreator: () => ({ log }) => console.error(JSON.stringify(log)),
})

/** @returns {Promise<void>} */
async function produce() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, retry: { retries: 60, maxRetryTime: 1000 } })
  await producer.connect()
  const compression = job.codec === 'gzip' ? CompressionTypes.GZIP : CompressionTypes.None
  /** @type {import('kafkajs').Message[]} */
  const messages = []
  const send = () => producer.send({ topic: job.topic, compression, messages: messages.splice(0) })
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [key, value, id] = line.split('\t')
    if (messages.push({ key: key || null, value, headers: id ? { id } : {} }) === BATCH_RECORDS) await send()
  }
  if (messages.length > 0) await send()
  await producer.disconnect()
}

/**
 * @param {number} partition
 * @param {import('kafkajs').KafkaMessage} m
 * @returns {string}
 */
function formatRecord(partition, m) {
  const headers = Object.entries(m.headers ?? {}).map(([name, value]) => `${name}=${value}`)
  return [partition, m.offset, m.timestamp, m.key ?? '', headers.join(','), m.value].join('\t') + '\n'
}

/** @returns {Promise<void>} */
async function join() {
  const consumer = kafka.consumer({ groupId: job.group, sessionTimeout: 4000, heartbeatInterval: 300, maxWaitTimeInMs: 500 })
  process.on('SIGTERM', () => consumer.disconnect().then(() => process.exit(0), fail))
  await consumer.connect()
  await consumer.subscribe({ topics: [job.topic], fromBeginning: job.reset === 'earliest' })
  await consumer.run({
    eachBatch: ({ batch }) =>
      new Promise((resolve) => {
        process.stdout.write(batch.messages.map((m) => formatRecord(batch.partition, m)).join(''), () => resolve())
      }),
  })
}

/**
 * @param {unknown} error
 * @returns {never}
 */
function fail(error) {
  console.error(error)
  process.exit(1)
}

const operation = job.op === 'produce' ? produce : join
operation().catch(fail)
