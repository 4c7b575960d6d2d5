// Puts a chip's UART on a loopback port, and prints that with `facts` as one line of JSON.
import { createServer } from 'node:net';

const UART_RXFF = 1 << 6;

export function serve(uart, run, facts) {
  let socket, incoming = [], outgoing = [];
  uart.onByte = (byte) => outgoing.push(byte);
  const server = createServer({ noDelay: true }, (client) => {
    socket = client.on('data', (data) => incoming.push(...data)).on('error', () => {});
  });

  function turn() {
    for (let i = 0; i < 100; i++) {
      while (incoming.length && !(uart.flags & UART_RXFF)) uart.feedByte(incoming.shift());
      run(500);
    }
    if (outgoing.length) socket?.write(Buffer.from(outgoing.splice(0)));
    setImmediate(turn);
  }

  server.listen(0, '127.0.0.1', () => {
    console.log(JSON.stringify({ port: server.address().port, ...facts }));
    turn();
  });
  process.stdin.on('end', () => process.exit()).resume();
}
