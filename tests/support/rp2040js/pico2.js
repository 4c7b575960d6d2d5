// node pico2.js FLASH.bin: boots an image through the RP2350's own ROM, with UART0 on a loopback port.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { serve } from './serve.js';

const { RP2350 } = createRequire(import.meta.url)('rp2350js');
const PLL_SYS = 0x40050000;
const chip = new RP2350({ coreArch: 'arm' });
const uart = chip.uart[0];
chip.logger = { debug() {}, info() {}, warn() {}, error: (_, message) => console.error(message) };
const qmi = chip.peripherals[0x400d0], write = qmi.writeUint32.bind(qmi), written = {}; // it keeps none
qmi.writeUint32 = (offset, value) => write(offset, written[offset] = value);
chip.flash.set(readFileSync(process.argv[2]));
chip.reset();

function run(steps) {
  while (steps--) chip.step();
}

for (let left = 2e4; chip.gpio[1].functionSelect !== 2; left--) {
  if (!left) throw new Error(`the firmware never connected the UART: PC is ${chip.core[0].PC.toString(16)}`);
  run(1000);
}
run(1000);
serve(uart, run, {
  uart: [uart.enabled, uart.txEnabled, uart.rxEnabled, uart.wordLength],
  divisor: uart.baudDivider,
  isolated: [0, 1].map((pin) => chip.gpio[pin].padValue >> 8 & 1),
  pll: [chip.readUint32(PLL_SYS + 8), chip.readUint32(PLL_SYS + 12)],
  flash_divider: written[0x0c] & 0xff,
  flash_command: written[0x14] & 0xff,
});
